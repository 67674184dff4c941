"""What a host records: releases, state, history, locks and progress."""
