"""Starting and watching workers."""
