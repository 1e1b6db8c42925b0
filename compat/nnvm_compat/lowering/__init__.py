"""From operators' recorded terms to Relay expressions, and what Relay then says about them."""
