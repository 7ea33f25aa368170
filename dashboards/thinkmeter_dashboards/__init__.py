"""The Dash pages and their Plotly figures."""
