"""Search Settings: trials on held-out pictures, and knowing when to stop."""
