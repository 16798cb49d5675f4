"""The warmth policy's clock and forecasts."""
