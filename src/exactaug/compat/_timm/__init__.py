"""What timm's `create_transform` is made of."""
