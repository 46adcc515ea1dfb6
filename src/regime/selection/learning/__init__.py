"""The families of controllers, and fitting them."""
