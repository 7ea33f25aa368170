"""CSV, XLSX and Parquet files, in and out."""
