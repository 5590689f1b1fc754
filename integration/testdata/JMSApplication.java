import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.databind.ObjectMapper;
import jakarta.jms.*;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Enumeration;
import java.util.HexFormat;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/**
 * An ordinary JMS application. Its arguments are the client (qpid, core or openwire) and the broker's URL.
 * It reads one command from each line, as JSON, and prints one message for each.
 */
public class JMSApplication {
    static final long PATIENCE = 60_000;

    /** Typed values are written as "Integer 5". */
    @JsonInclude(JsonInclude.Include.NON_EMPTY)
    record Content(String kind, String text, byte[] bytes, Map<String, String> map, Map<String, String> properties,
                   String id, String correlationID, String type) {}

    record Command(String action, String queue, String selector, Content message) {}

    static Session session;

    public static void main(String[] args) throws Exception {
        ConnectionFactory factory = switch (args[0]) {
            case "qpid" -> new org.apache.qpid.jms.JmsConnectionFactory(args[1]);
            case "core" -> new org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory(args[1]);
            default -> new org.apache.activemq.ActiveMQConnectionFactory(args[1]);
        };
        try (Connection connection = factory.createConnection()) {
            connection.start();
            ObjectMapper json = new ObjectMapper();
            BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = lines.readLine()) != null; session.close()) {
                session = connection.createSession();
                System.out.println(json.writeValueAsString(describe(run(json.readValue(line, Command.class)))));
            }
        }
    }

    static Message run(Command command) throws JMSException {
        Queue queue = session.createQueue(command.queue);
        if (command.action.equals("receive") || command.action.startsWith("answer")) {
            Message received = session.createConsumer(queue, command.selector).receive(PATIENCE);
            if (received != null && command.action.startsWith("answer")) {
                Message answer = build(command.message);
                boolean byID = command.action.equals("answer by id") || received.getJMSCorrelationID() == null;
                answer.setJMSCorrelationID(byID ? received.getJMSMessageID() : received.getJMSCorrelationID());
                session.createProducer(received.getJMSReplyTo()).send(answer);
            }
            return received;
        }
        Message message = build(command.message);
        if (command.action.equals("send")) {
            session.createProducer(queue).send(message);
            return null;
        }
        Destination replies = command.action.equals("ask by topic") ? session.createTemporaryTopic() : session.createTemporaryQueue();
        MessageConsumer answers = session.createConsumer(replies);
        message.setJMSReplyTo(replies);
        session.createProducer(queue).send(message);
        Message answer = answers.receive(PATIENCE);
        String expected = Objects.requireNonNullElse(message.getJMSCorrelationID(), message.getJMSMessageID());
        if (answer != null && !expected.equals(answer.getJMSCorrelationID())) {
            return session.createTextMessage("an answer to " + answer.getJMSCorrelationID() + ", not to " + expected);
        }
        return answer;
    }

    static Message build(Content content) throws JMSException {
        Message message = switch (content.kind) {
            case "text" -> session.createTextMessage(content.text);
            case "bytes" -> session.createBytesMessage();
            default -> session.createMapMessage();
        };
        if (message instanceof BytesMessage bytes) {
            bytes.writeBytes(content.bytes);
        } else if (message instanceof MapMessage map) {
            for (var entry : content.map.entrySet()) {
                map.setObject(entry.getKey(), parse(entry.getValue()));
            }
        }
        for (var entry : Objects.requireNonNullElse(content.properties, Map.<String, String>of()).entrySet()) {
            message.setObjectProperty(entry.getKey(), parse(entry.getValue()));
        }
        message.setJMSCorrelationID(content.correlationID);
        message.setJMSType(content.type);
        return message;
    }

    static Content describe(Message message) throws JMSException {
        if (message == null) {
            return new Content("none", null, null, null, null, null, null, null);
        }
        String kind = message.getClass().getName(), text = null;
        byte[] bytes = null;
        Map<String, String> entries = new TreeMap<>(), properties = new TreeMap<>();
        if (message instanceof TextMessage m) {
            kind = "text";
            text = m.getText();
        } else if (message instanceof BytesMessage m) {
            kind = "bytes";
            bytes = new byte[(int) m.getBodyLength()];
            m.readBytes(bytes);
        } else if (message instanceof MapMessage m) {
            kind = "map";
            for (Enumeration<?> names = m.getMapNames(); names.hasMoreElements(); ) {
                String name = (String) names.nextElement();
                entries.put(name, format(m.getObject(name)));
            }
        }
        for (Enumeration<?> names = message.getPropertyNames(); names.hasMoreElements(); ) {
            String name = (String) names.nextElement();
            properties.put(name, format(message.getObjectProperty(name)));
        }
        return new Content(kind, text, bytes, entries, properties, message.getJMSMessageID(), message.getJMSCorrelationID(), message.getJMSType());
    }

    static Object parse(String typed) {
        String[] parts = typed.split(" ", 2);
        return switch (parts[0]) {
            case "Boolean" -> Boolean.valueOf(parts[1]);
            case "Byte" -> Byte.valueOf(parts[1]);
            case "Short" -> Short.valueOf(parts[1]);
            case "Integer" -> Integer.valueOf(parts[1]);
            case "Long" -> Long.valueOf(parts[1]);
            case "Float" -> Float.valueOf(parts[1]);
            case "Double" -> Double.valueOf(parts[1]);
            case "Character" -> parts[1].charAt(0);
            case "byte[]" -> HexFormat.of().parseHex(parts[1]);
            default -> parts[1];
        };
    }

    static String format(Object value) {
        if (value == null) {
            return "null";
        }
        return value.getClass().getSimpleName() + " " + (value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : value);
    }
}
