"""The one inference path: batching, test-time augmentation and post-processing."""
