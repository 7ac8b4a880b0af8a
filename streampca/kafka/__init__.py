"""Two clients behind one interface, the transactional worker, and its state in topics."""
