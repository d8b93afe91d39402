"""Recording a Python function as a graph of ops, and fusing, vectorising, differentiating or running that graph."""
