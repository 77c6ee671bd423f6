"""Whatever follows an image: masks, aligned tensors, boxes and keypoints."""
