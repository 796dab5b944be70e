"""What users ask of their instances, from creation to deletion."""
