"""Model APIs behind one provider interface."""
