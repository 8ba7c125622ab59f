"""What users could pick instead."""
