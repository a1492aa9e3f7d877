"""Loading a model, rendering and encoding quickly, and learning what its template supports."""
