"""The studies behind the command, and the page that shows them."""
