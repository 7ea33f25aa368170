"""How complete the data is, and what to change."""
