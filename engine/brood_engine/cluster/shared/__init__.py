"""What more than one of the cluster's processes uses. None of it imports Ray."""
