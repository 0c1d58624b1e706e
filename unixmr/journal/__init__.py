"""What jobs did: the journal, and the views made from it."""
