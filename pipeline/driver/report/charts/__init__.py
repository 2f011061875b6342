"""The report's charts, as Plotly's JSON. The page's script adds the colours of its theme."""
