"""What pays the policy."""
