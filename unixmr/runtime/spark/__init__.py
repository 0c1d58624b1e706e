"""What runs on Spark's executors. pyspark is imported only there."""
