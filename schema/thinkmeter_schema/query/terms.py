"""The words that pages and messages use, other than the names of metrics and dimensions. Each names one thing."""

TERMS = {
    "Call": "A call is one request to a model. A retry is another call.",
    "Task": "A task is one piece of business work, such as the review of one contract, with all the calls made for it.",
    "Outcome": "A task's outcome is success or failure. The application or a person sets it. If nobody does, it "
    "follows from how the task and its last call ended.",
    "Review": "A review is a person's check of a task's result. A task needs one, has had one, or needs none.",
    "Score": "A score is a number that you give a task for the quality of its result. Higher is better.",
    "Token": "A token is a small piece of text, about three quarters of an English word. Models are billed by it.",
    "Reasoning": "Reasoning is the text that a model writes for itself before it answers. It is billed as output, "
    "also when it is hidden. Some providers call it thinking.",
    "Usage": "Usage is what the provider counted for a call, such as its input and output tokens.",
    "Cap": "The cap is the most tokens that a call may generate, reasoning included.",
    "Answered": "A call is answered if the model gave an answer, complete or not. One that timed out, was cancelled "
    "or ended in an error is not.",
    "Incomplete": "An answer is incomplete if it stopped before its end for any reason, such as the cap or a content "
    "filter.",
    "Cut off": "An answer is cut off if it is incomplete because it reached the cap or filled the model's context "
    "window.",
    "Empty": "An answer is empty if it has no text and no tool call, although the model reasoned or reached the cap.",
    "Wasted": "A call is wasted if it was empty, cut off, timed out or cancelled. It may be billed all the same.",
    "Unpriced": "A call is unpriced if its usage is known and its price is not.",
    "Unknown usage": "A call has unknown usage if it may have been billed, and nobody reported what it used.",
    "Percentile": "p95 is the value that 95 in 100 are at or below, so only 5 in 100 are above it. p50, the median, "
    "and p99 work the same way.",
    "95% interval": "The 95% interval is the range in which the true figure very likely lies. It narrows as there is "
    "more data.",
    "Span": "A span is one record that an application sends: of a call, a task or a step. Several spans may report "
    "one call, which is counted once.",
    "Trace": "A trace is the spans of one request to an application, linked together.",
    "Rejected": "A span is rejected if it arrived and could not be stored, for example because its time is impossible.",
    "Dropped": "A span is dropped if the library in the application had to give it up before it could be sent.",
    "Unread": "A span or log record is unread if it has token counts and could not be understood as a call.",
    "Gap": "A gap is something that a sender leaves out of its calls, such as their usage or their task.",
    "Difference": "The difference is what a provider billed, minus the cost that Thinkmeter measured.",
    "Expired": "Calls and tasks expire when they are older than the service keeps them. Their daily totals stay.",
}
