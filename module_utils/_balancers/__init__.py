"""Taking a host out of its load balancers, and putting it back."""
