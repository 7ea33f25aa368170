"""One module for each page. Each has `render(view)`, which returns the page's content."""
