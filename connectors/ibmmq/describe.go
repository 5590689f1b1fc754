package ibmmq

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// What the bridge calls itself in origin context.
const (
	ownApplName = "qbridge"
	ownApplType = 6 // MQAT_UNIX
)

// describe returns the descriptor for a message, with the Content of its body.
func describe(to *address, out *connectors.Outgoing, now time.Time) mqmd.Descriptor {
	d := mqmd.Describe(&out.Message.Properties, out.Message.Native, now)
	if to.role == roleDead && d.IsSegment() {
		d.Group = mqmd.NoGroup // its headers would not fit the other segments' offsets
	}
	if to.role != roleDead && d.Group == mqmd.NoGroup {
		describeJMSGroup(&d, out.Message.Headers)
	}
	describeBody(&d, to, out.Message)
	describeReport(&d, out)
	askForReports(&d, out.Reports)
	limitContext(&d, to, out, now)
	return d
}

// describeJMSGroup shows a group to MQI readers too, as a JMS sender does.
func describeJMSGroup(d *mqmd.Descriptor, headers message.Fields) {
	const inGroup = 8
	d.GroupID = mqmd.JMSID(headers.Text(groupID))
	if d.GroupID == (mqmd.ID{}) {
		return
	}
	d.MsgFlags = inGroup
	if n, err := strconv.ParseInt(headers.Text(groupSequence), 10, 32); err == nil && n > 0 && n <= mqmd.MaxNumber {
		d.MsgSeqNumber = int32(n)
	}
}

// announcesHeader reports whether a Format would have the queue manager take the
// start of a body for a header, and act on it.
func announcesHeader(format string) bool {
	return slices.Contains([]string{mqmd.FormatRFH2, mqmd.FormatTransmission, mqmd.FormatExtension, "MQHDIST"}, format)
}

func describeBody(d *mqmd.Descriptor, to *address, m *message.Message) {
	if _, own := m.Native.Get(mqmd.FieldFormat); !own && to.Format != "" {
		d.Format = to.Format
		if to.Format == "none" {
			d.Format = ""
		}
	}
	if _, own := m.Native.Get(mqmd.FieldCCSID); !own && to.CCSID != 0 {
		if _, labelled := mqmd.ContentOf(m.ContentType); !labelled {
			d.CCSID = int32(to.CCSID)
		}
	}
	if announcesHeader(d.Format) && (d.Format != mqmd.FormatRFH2 || !d.IsSegment()) {
		d.Format = ""
	}
}

func describeReport(d *mqmd.Descriptor, out *connectors.Outgoing) {
	m := out.Message
	feedback, isReport := m.Headers.Get(message.HeaderFeedback)
	if !isReport {
		return
	}
	d.MsgType, d.Report = mqmd.TypeReport, 0
	if feedbackText(d.Feedback) != feedback.Text() {
		d.Feedback = feedbackCode(feedback.Text(), m.Headers.Text(message.HeaderReason))
	}
	if original := out.ReportOf; original != nil {
		// As in a queue manager's own reports, which say what they are about in this way.
		of := mqmd.Describe(&original.Properties, original.Native, time.Time{})
		d.ApplIdentityData = cmp.Or(d.ApplIdentityData, of.ApplIdentityData)
		if !announcesHeader(of.Format) && of.Format != mqmd.FormatDead {
			d.Content = of.Content
		}
	}
}

func askForReports(d *mqmd.Descriptor, reports *connectors.Reports) {
	d.Report &^= reportByQueueManager
	if reports != nil {
		d.Report |= reportBits(reports.Received, reportDelivery) | reportBits(reports.Expiry, reportExpiration)
		if d.ReplyToQ == "" {
			d.ReplyToQ, d.ReplyToQMgr = mqmd.SplitName(reports.To)
		}
	}
	if d.ReplyToQ != "" {
		return
	}
	// MQ refuses these with nowhere to answer to.
	d.Report &^= reportByQueueManager | reportByApplication
	if d.MsgType == mqmd.TypeRequest {
		d.MsgType = mqmd.TypeDatagram
	}
}

// limitContext leaves in d only the context that the put may set, and completes that.
func limitContext(d *mqmd.Descriptor, to *address, out *connectors.Outgoing, now time.Time) {
	// A dead letter stays on the system that vouched for its user.
	trusted := (out.TrustUser || to.role == roleDead) && !out.Message.UserIsCarried()
	if !trusted || d.UserIdentifier == "" || d.UserIdentifier != out.Message.User {
		// A name that was cut could be someone else's.
		d.UserIdentifier, d.AccountingToken = mqmd.Fit(to.settings.ownUser(), mqmd.UserWidth), [32]byte{}
	}
	switch to.context() {
	case mqi.AllContext:
		if d.PutApplType == 0 {
			d.PutApplType, d.PutApplName = ownApplType, cmp.Or(d.PutApplName, ownApplName)
			if d.PutDate == "" {
				d.PutDate, d.PutTime = mqmd.Stamp(now)
			}
		}
	case mqi.IdentityContext:
		clearOrigin(d)
	case mqi.DefaultContext:
		clearOrigin(d)
		d.UserIdentifier, d.AccountingToken, d.ApplIdentityData = "", [32]byte{}, ""
	}
}

// setsIdentity reports whether d's identity context says anything that MQ would not by itself.
func setsIdentity(d *mqmd.Descriptor, to *address) bool {
	return d.ApplIdentityData != "" || d.AccountingToken != [32]byte{} || d.UserIdentifier != mqmd.Fit(to.settings.ownUser(), mqmd.UserWidth)
}

func clearOrigin(d *mqmd.Descriptor) {
	d.PutApplType, d.PutApplName, d.PutDate, d.PutTime, d.ApplOriginData = 0, "", "", "", ""
}
