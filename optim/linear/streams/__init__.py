"""`partial_fit`: fitting a stream of batches in bounded memory."""
