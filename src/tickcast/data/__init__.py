"""Files and frames to clean series: DBN, tables, resampling, futures rolls and schedules."""
