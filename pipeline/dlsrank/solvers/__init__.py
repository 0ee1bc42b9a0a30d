"""What one machine computes, and what the coordinator does with it. Arrays in, arrays out."""
