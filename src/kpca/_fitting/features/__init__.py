"""Nyström and Fourier features behind one `interface`, and the sums over them."""
