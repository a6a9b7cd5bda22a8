"""An LLM's view of S1-S3, beside the evidence grader's."""
