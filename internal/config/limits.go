package config

const (
	maxBytes  = 16 << 20 // of all files together
	maxQueues = 10_000   // topics included

	// maxCopied bounds what aliases and collections' defaults repeat, in bytes. Each
	// node counts for nodeWeight besides its text.
	maxCopied  = 32 << 20
	nodeWeight = 16

	maxVariables = 100 // in one value
	maxProblems  = 1000
	maxNameBytes = 255
)
