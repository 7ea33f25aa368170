"""Past calls from files. The command reads a file and sends its calls without content; the service prices them."""
