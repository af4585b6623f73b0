"""`zoo chat`: a conversation with a model that starts runs and answers questions about them."""
