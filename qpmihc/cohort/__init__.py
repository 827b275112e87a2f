"""Many images into one result folder, on this machine or on a cluster."""
