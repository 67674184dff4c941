"""What the modules call: survey, stage, deploy, rollback, status and removal."""
