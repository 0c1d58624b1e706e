"""mr-master --spark: Spark schedules, shuffles and retries; our stages run in its tasks."""
