"""`python -m tests.gpu`: every kernel on a real GPU. It needs only mmair's own dependencies."""
