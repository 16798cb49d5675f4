"""What a store keeps, as plain types. The scheduler makes them, and knows no store."""
