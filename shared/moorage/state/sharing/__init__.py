"""Projects side by side: shares, quotas, borrowing, the queue and usage."""
