package config

// MaxQueues is how many queues, topics and exchanges a catalog may hold.
const MaxQueues = 10_000

const (
	maxBytes = 16 << 20 // of all files together

	// maxCopied bounds what aliases and collections' defaults repeat, in bytes. Each
	// node counts for nodeWeight besides its text.
	maxCopied  = 32 << 20
	nodeWeight = 16

	maxVariables = 100 // in one value
	maxProblems  = 1000
	maxNameBytes = 255
)
