"""What an operation is: its geometry, tensors and settings; and a case, a call and a capability."""
