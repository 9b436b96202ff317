"""``verify --reference``: the user's own function of a kernel's inputs."""
