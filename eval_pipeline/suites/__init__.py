"""Cases, and what runs them."""
