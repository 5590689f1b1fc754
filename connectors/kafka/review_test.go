package kafka

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestReviewOfReplicas(t *testing.T) {
	for name, c := range map[string]struct {
		inSync int
		config topicConfig
		want   []string
	}{
		"sound":       {3, topicConfig{"min.insync.replicas": "2"}, nil},
		"one behind":  {2, topicConfig{"min.insync.replicas": "2"}, []string{"partition 1 has only 2 of its 3"}},
		"too few":     {1, topicConfig{"min.insync.replicas": "2"}, []string{"partition 1 has 1 replica in sync, fewer than"}},
		"the default": {3, topicConfig{"min.insync.replicas": "1"}, []string{"set it to 2"}},
		"unclean":     {3, topicConfig{"min.insync.replicas": "2", "unclean.leader.election.enable": "true"}, []string{"unclean"}},
	} {
		all := []int32{1, 2, 3}
		got := reviewReplicas(c.config, &topic{partitions: []kmsg.MetadataResponseTopicPartition{
			{Partition: 0, Replicas: all, ISR: all}, {Partition: 1, Replicas: all, ISR: all[:c.inSync]},
		}})
		if !slices.EqualFunc(got, c.want, strings.Contains) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
