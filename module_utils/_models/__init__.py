"""Reading model files and their configs."""
