"""What the campaigns and the tests share, and no user needs."""
