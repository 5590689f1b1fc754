package connectors_test

import (
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

func TestOnlyTheBridgesOwnNamesAreTakenForItsQueues(t *testing.T) {
	for want, names := range map[bool]string{
		true: "shop.dead shop.dead.fallback-1 shop.connector shop.replies shop.replies.web-0.* shop.replies-for-cloud.web-0 " +
			"shop.local-replies.web-0 shop.local-replies-for-a.web-0 shop.holding.orders shop.topic.news.cloud",
		false: "shop shop.orders shop.dead.orders shop.connector.x shop.holding shop.repliesx shop.state.returns shops.dead dead replies",
	} {
		for name := range strings.FieldsSeq(names) {
			if connectors.IsBridgeQueueName("shop", name) != want {
				t.Errorf("%s is not %v", name, want)
			}
		}
	}
}
