import com.ibm.mq.headers.*;
import com.ibm.mq.headers.internal.Header;
import com.ibm.mq.jmqi.JmqiEnvironment;
import com.ibm.mq.jmqi.system.*;
import com.ibm.mq.jms.MQQueue;
import com.ibm.msg.client.jms.internal.JmsMessageImpl;
import com.ibm.msg.client.jms.internal.JmsSessionImpl;
import com.ibm.msg.client.provider.ProviderMessage;
import com.ibm.msg.client.wmq.WMQConstants;
import com.ibm.msg.client.wmq.common.WMQThreadLocalStorage;
import com.ibm.msg.client.wmq.common.internal.*;
import com.ibm.msg.client.wmq.common.internal.messages.*;
import java.io.*;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.nio.ByteBuffer;
import java.util.*;
import javax.jms.*;
import org.json.*;

/**
 * Reads and writes MQ messages with IBM's classes and no queue manager. Each line of input is a
 * request in JSON, and gets a line of output. Bytes are in hexadecimal, and numbers are text.
 */
public class Judge {
    static final HexFormat HEX = HexFormat.of();
    static final String FOLDER_SEPARATOR = "\u001e";
    static final int MQMD_SIZE = 364;

    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
        var out = new PrintStream(System.out, true, "UTF-8");
        for (String line; (line = in.readLine()) != null; ) {
            var request = new JSONObject(line);
            try {
                out.println(switch (request.getString("op")) {
                    case "write" -> write(request);
                    case "read" -> read(request);
                    case "send" -> send(request);
                    default -> receive(request);
                });
            } catch (Exception e) {
                var trace = new StringWriter();
                e.printStackTrace(new PrintWriter(trace));
                out.println(new JSONObject().put("error", trace.toString()));
            }
        }
    }

    static JSONObject write(JSONObject request) throws Exception {
        var data = new ByteArrayOutputStream();
        int encoding = request.getInt("encoding"), ccsid = request.getInt("ccsid");
        for (Object item : request.getJSONArray("headers")) {
            var fields = (JSONObject) item;
            var header = (MQHeader) Class.forName("com.ibm.mq.headers." + fields.remove("type")).getConstructor().newInstance();
            var embedded = new MQMD1();
            if (fields.has("Version")) {
                ((MQMD) header).setVersion(Integer.parseInt((String) fields.remove("Version")));
            }
            // A new header holds its text in UTF-8, and comes out short if conversion shrinks that.
            for (MQHeader blank : List.of(header, embedded)) {
                var bytes = new ByteArrayOutputStream();
                blank.write(new DataOutputStream(bytes), encoding, ccsid);
                blank.read(new DataInputStream(new ByteArrayInputStream(bytes.toByteArray())), encoding, ccsid);
            }
            // The folders are stored in the character set that is named first.
            var names = new ArrayList<>(fields.keySet());
            names.sort(Comparator.comparing(name -> !name.equals("NameValueCCSID")));
            for (String name : names) {
                set(name.startsWith("MsgDesc.") ? embedded : header, name.replace("MsgDesc.", ""), fields.getString(name));
            }
            if (header instanceof MQXQH xqh) {
                xqh.setMsgDesc(embedded);
            }
            header.write(new DataOutputStream(data), encoding, ccsid);
        }
        return new JSONObject().put("data", HEX.formatHex(data.toByteArray()));
    }

    static void set(MQHeader header, String name, String value) throws Exception {
        for (Method setter : header.getClass().getMethods()) {
            if (setter.getName().equals("set" + name)) {
                Class<?> type = setter.getParameterTypes()[0];
                setter.invoke(header, type == int.class ? (Object) Integer.valueOf(value)
                        : type == byte[].class ? HEX.parseHex(value)
                        : type == String[].class ? value.split(FOLDER_SEPARATOR) : value);
                return;
            }
        }
        throw new NoSuchFieldException(name);
    }

    /** Follows the chain of headers from the given format, or reads an MQMD if there is none. */
    static JSONObject read(JSONObject request) throws Exception {
        var in = new DataInputStream(new ByteArrayInputStream(HEX.parseHex(request.getString("data"))));
        int encoding = request.getInt("encoding"), ccsid = request.getInt("ccsid");
        List<?> chain = request.has("format")
                ? new MQHeaderList(in, "%-8s".formatted(request.getString("format")), encoding, ccsid)
                : List.of(new MQMD(in, encoding, ccsid));
        var headers = new JSONArray();
        for (Object header : chain) {
            headers.put(describe((MQHeader) header, "", new JSONObject().put("type", header.getClass().getSimpleName())));
        }
        return new JSONObject().put("headers", headers).put("data", HEX.formatHex(in.readAllBytes()));
    }

    static JSONObject describe(MQHeader header, String prefix, JSONObject fields) throws Exception {
        for (Object item : header.fields()) {
            var field = (MQHeader.Field) item;
            Object value = field.getValue();
            if (value instanceof MQHeader embedded) {
                describe(embedded, field.getName() + ".", fields);
            } else {
                fields.put(prefix + field.getName(), value instanceof byte[] b ? HEX.formatHex(b) : String.valueOf(value).stripTrailing());
            }
        }
        if (header instanceof MQRFH2 rfh2) {
            fields.put("FolderStrings", String.join(FOLDER_SEPARATOR, Arrays.stream(rfh2.getFolderStrings()).map(String::stripTrailing).toList()));
        }
        return fields;
    }

    // What follows runs the code that IBM's JMS client runs before MQPUT and after MQGET.

    static final JmqiEnvironment ENV = Header.getJmqiEnv();
    static final WMQThreadLocalStorage STORAGE = new WMQThreadLocalStorage();

    static {
        var system = (JmqiSystemEnvironment) ENV;
        system.getComponentTls(system.registerComponent(new JmqiComponent() {
            public JmqiComponentTls newTlsObject() { return STORAGE; }
            public String getJmqiComponentName() { return "Judge"; }
        }));
    }

    /** Stands in for a session and its connection, which that code asks for little but buffers. */
    static <T> T standIn(Class<T> type) {
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (self, method, args) -> {
            Class<?> result = method.getReturnType();
            return result == JmqiEnvironment.class ? ENV
                    : result == WMQThreadLocalStorage.class ? STORAGE
                    : result == boolean.class ? (Object) false
                    : result == int.class ? (Object) 0
                    : result.isInterface() ? standIn(result) : null;
        }));
    }

    static WMQDestination queue() throws JMSException {
        return new WMQDestination(1, "ORDERS", new MQQueue("ORDERS"));
    }

    /** Wraps a message as a consumer does, in the class that an application sees. */
    static Message asReceived(WMQMessage message) throws Exception {
        Method wrap = JmsMessageImpl.class.getDeclaredMethod("inboundJmsInstance", ProviderMessage.class, JmsSessionImpl.class, String.class);
        wrap.setAccessible(true);
        return (Message) wrap.invoke(null, message, null, WMQConstants.WMQ_PROVIDER);
    }

    static JSONObject send(JSONObject request) throws Exception {
        var fields = request.getJSONObject("fields");
        String body = fields.getString("body");
        WMQMessage built;
        switch (fields.getString("class")) {
            case "text" -> { var m = new WMQTextMessage(); m.setText(body); built = m; }
            case "bytes" -> { var m = new WMQBytesMessage(); m.setBytes(HEX.parseHex(body)); built = m; }
            default -> { var m = new WMQMapMessage(); m.setString("body", body); built = m; }
        }
        built.setJMSDestinationAsString("queue:///ORDERS");
        built.setJMSPriority(4);
        for (String name : fields.keySet()) {
            String value = fields.getString(name);
            switch (name) {
                case "class", "body" -> { }
                case "JMSCorrelationID" -> built.setJMSCorrelationID(value);
                case "JMSType" -> built.setJMSType(value);
                case "JMSReplyTo" -> built.setJMSReplyToAsString(value);
                case "JMSDeliveryMode" -> built.setJMSDeliveryMode(Integer.parseInt(value));
                case "JMSTimestamp" -> built.setJMSTimestamp(Long.parseLong(value));
                default -> built.setObjectProperty(name, typed(value));
            }
        }
        var destination = queue();
        destination.setIntProperty(WMQConstants.WMQ_ENCODING, request.getInt("encoding"));
        destination.setIntProperty(WMQConstants.WMQ_CCSID, request.getInt("ccsid"));
        var marshal = WMQMarshal.newSendMarshal();
        marshal.importProviderMessage(standIn(WMQConsumerOwner.class), built, destination);
        var descriptor = marshal.exportMQMD();
        descriptor.setVersion(2);
        var bytes = new byte[MQMD_SIZE];
        descriptor.writeToBuffer(bytes, 0, 4, false, JmqiCodepage.getJmqiCodepage(ENV, 1208), new JmqiTls());
        var data = new StringBuilder(HEX.formatHex(bytes));
        for (ByteBuffer buffer : marshal.exportMessageBuffers()) {
            if (buffer != null) {
                data.append(HEX.formatHex(buffer.array(), 0, buffer.limit()));
            }
        }
        return new JSONObject().put("data", data.toString());
    }

    /** Reads a property that is written as its class, a colon and its value. */
    static Object typed(String text) throws Exception {
        String[] parts = text.split(":", 2);
        return parts[0].equals("String") ? parts[1] : Class.forName("java.lang." + parts[0]).getMethod("valueOf", String.class).invoke(null, parts[1]);
    }

    /** Takes a big-endian MQMD followed by the data. */
    static JSONObject receive(JSONObject request) throws Exception {
        byte[] bytes = HEX.parseHex(request.getString("data"));
        var descriptor = ENV.newMQMD();
        descriptor.readFromBuffer(bytes, 0, 4, false, JmqiCodepage.getJmqiCodepage(ENV, 1208), new JmqiTls());
        byte[] data = Arrays.copyOfRange(bytes, MQMD_SIZE, bytes.length);
        var marshal = WMQMarshal.newReceiveMarshal();
        marshal.importMQMDMesageBuffer(standIn(WMQConsumerOwner.class), queue(), descriptor, ByteBuffer.wrap(data), 0, data.length, ENV.newMQGMO());
        Message m = asReceived(marshal.exportProviderMessage(false));
        if (marshal.getInvalidRFH2Exception() != null) {
            throw marshal.getInvalidRFH2Exception();
        }
        var fields = new JSONObject()
                .put("JMSMessageID", m.getJMSMessageID()).put("JMSCorrelationID", m.getJMSCorrelationID()).put("JMSType", m.getJMSType())
                .put("JMSExpiration", "" + m.getJMSExpiration()).put("JMSTimestamp", "" + m.getJMSTimestamp())
                .put("JMSDeliveryMode", "" + m.getJMSDeliveryMode()).put("JMSReplyTo", Objects.toString(m.getJMSReplyTo(), null));
        if (m instanceof TextMessage text) {
            fields.put("class", "text").put("body", text.getText());
        } else if (m instanceof MapMessage map) {
            fields.put("class", "map").put("body", map.getString("body"));
        } else {
            fields.put("class", "bytes").put("body", HEX.formatHex(m.getBody(byte[].class)));
        }
        // Copying is what a responder does, and JMS checks names only then.
        Message copy = asReceived(new WMQTextMessage());
        copy.clearProperties();
        for (Object item : Collections.list((Enumeration<?>) m.getPropertyNames())) {
            String name = (String) item;
            Object value = m.getObjectProperty(name);
            fields.put(name, value == null ? "null" : value.getClass().getSimpleName() + ":" + (value instanceof byte[] b ? HEX.formatHex(b) : value));
            if (!name.startsWith("JMS")) {
                try {
                    copy.setObjectProperty(name, value);
                } catch (JMSException e) {
                    fields.put("refused " + name, e.getErrorCode());
                }
            }
        }
        return new JSONObject().put("fields", fields);
    }
}
