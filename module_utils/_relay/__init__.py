"""What runs on a host while weights spread between peers. It is sent over ssh, and imports nothing else of ours."""
