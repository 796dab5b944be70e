"""What JetStream keeps beside the ledger."""
