"""From text and foreign files to blocks of sparse rows."""
