"""The contract that every method keeps, and the one way in which a batch is learned."""
